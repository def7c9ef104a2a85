def render(report):
    return ""
