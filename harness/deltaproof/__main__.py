from deltaproof.cli import main

raise SystemExit(main())
