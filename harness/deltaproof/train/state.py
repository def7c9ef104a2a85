"""How far a run has come, and saving that so that a stopped run goes on to the very same weights."""

import json
from dataclasses import dataclass, field

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from deltaproof.cache.saves import Saves
from deltaproof.train.feed import Item
from deltaproof.train.optimizer import OffloadedAdamW

Stats = dict[str, float]
TENSORS, VALUES = "state.safetensors", "state.json"


@dataclass
class State:
    """The same for both engines. TRL's own checkpoints are pickles, and are not used."""

    saves: Saves | None = None
    log: list[Stats] = field(default_factory=list)
    round: list[Item] = field(default_factory=list)
    """The samples of the present round, which the weights as they now stand could not draw again."""
    _generators: dict[str, torch.Tensor] = field(default_factory=dict)
    _optimizer: torch.optim.Optimizer | None = None

    @property
    def done(self) -> int:
        return len(self.log)

    @property
    def offloaded(self) -> bool:
        return isinstance(self._optimizer, OffloadedAdamW)

    @torch.no_grad()
    def attach(self, optimizer: torch.optim.Optimizer) -> None:
        """Load the last saved state, if there is one, into the optimizer and the weights that it trains."""
        self._optimizer = optimizer
        if not (folder := self.saves and self.saves.latest):
            return
        values, weights = json.loads(folder.joinpath(VALUES).read_bytes()), optimizer.param_groups[0]["params"]
        self.log, self.round = values["log"], [Item(*item) for item in values["round"]]
        with safe_open(folder / TENSORS, "pt") as file:
            for key in file.keys():  # noqa: SIM118
                (owner, name), tensor = key.split("."), file.get_tensor(key)
                if owner == "generator":
                    self._generators[name] = tensor.clone()
                    continue
                weight = weights[int(owner)]
                held = optimizer.state[weight]
                if name != "weight" and name not in held:
                    held[name] = torch.empty_like(tensor, device=weight.device)
                held.get(name, weight).copy_(tensor)

    def restore_randomness(self) -> None:
        """Call this just before the first step."""
        if "cpu" in self._generators:
            torch.set_rng_state(self._generators.pop("cpu"))
        if "cuda" in self._generators:
            torch.cuda.set_rng_state(self._generators.pop("cuda"))

    def save_if_due(self) -> None:
        if not (self.saves and self._optimizer and self.saves.due()):
            return
        weights, tensors = self._optimizer.param_groups[0]["params"], {"generator.cpu": torch.get_rng_state()}
        if weights[0].is_cuda:
            tensors["generator.cuda"] = torch.cuda.get_rng_state()
        for index, weight in enumerate(weights):
            held = {"weight": weight.detach()} | self._optimizer.state[weight]
            tensors |= {f"{index}.{name}": tensor.contiguous() for name, tensor in held.items()}
        with self.saves.new() as folder:
            save_file(tensors, folder / TENSORS)
            folder.joinpath(VALUES).write_text(json.dumps({"log": self.log, "round": self.round}))
