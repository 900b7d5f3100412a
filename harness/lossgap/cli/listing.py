"""`lossgap list`."""

from lossgap.cli.common import Device, Json, Scenarios, print_json


def list_scenarios(names: Scenarios = None, device: Device = None, as_json: Json = False) -> None:
    """List scenarios, what each needs, and whether it can run here."""
    from lossgap.launch.machine import choose_device, unmet_need
    from lossgap.scenarios.loading import find_scenarios

    chosen = choose_device(device)
    found = [(s, unmet_need(chosen, s.needs)) for s in find_scenarios(names or ())]
    if as_json:
        entries = [
            {
                "name": scenario.name,
                "summary": scenario.summary,
                "upstream": scenario.fix.upstream if scenario.fix else None,
                "needs": scenario.needs,
                "ranks": scenario.ranks,
                "runnable": reason is None,
                "reason": reason,
            }
            for scenario, reason in found
        ]
        print_json(scenarios=entries)
        return
    for scenario, reason in found:
        upstream = f" ({scenario.fix.upstream})" if scenario.fix else ""
        print(f"{scenario.name}{upstream}: {reason or f'runs here on {chosen}'}")
        if scenario.summary:
            print(f"  {scenario.summary.strip()}")
