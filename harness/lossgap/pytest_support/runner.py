"""One pytest run's sessions, and the scenarios that run in them."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pytest

from lossgap.diffing.intent import parse_intent
from lossgap.diffing.results import Diff
from lossgap.diffing.running import Request, run_diff
from lossgap.errors import LossgapError
from lossgap.files import output_folder
from lossgap.launch import machine, slots
from lossgap.launch.machine import Device
from lossgap.launch.session import Session
from lossgap.launch.store import Store
from lossgap.scenarios.loading import check_required, find_scenarios
from lossgap.scenarios.results import ScenarioResult
from lossgap.scenarios.running import run_scenario
from lossgap.scenarios.schema import Scenario
from lossgap.targets.resolving import resolve_target


class Runner:
    def __init__(self, config: pytest.Config) -> None:
        self._options = config.option
        # Every scenario that was collected.
        self.scenarios: list[Scenario] = []
        # With a base: the scenarios that were selected for each device.
        self.diffed: dict[Device, list[Scenario]] = {}
        self._diffs: dict[Device, Diff | LossgapError] = {}
        self._sessions: dict[Device, Session] = {}
        self._background: dict[Device, Session] = {}
        self._threads: dict[Device, ThreadPoolExecutor] = {}
        self._started: dict[tuple[Path, Device], Future[ScenarioResult]] = {}

    def session_or_skip(self, device: Device) -> Session:
        if reason := machine.unmet_need(device):
            pytest.skip(reason)
        if device not in self._sessions:
            try:
                target = resolve_target(self._options.lossgap_target)
                known = [*self.scenarios, *find_scenarios()]
                check_required(self._options.lossgap_require, known, "--lossgap-require")
                if self._options.lossgap_out:
                    output_folder(self._options.lossgap_out)
                store = Store(fresh=self._options.lossgap_fresh)
            except LossgapError as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None
            self._sessions[device] = Session(target, device, store=store)
        return self._sessions[device]

    def start(self, scenarios: Iterable[Scenario], device: Device) -> None:
        """They run beside the other tests, as far as the machine has room."""
        if device not in self._threads:
            self._background[device] = self.session_or_skip(device).in_background()
            # On a GPU a scenario often waits for an import, or for its reference on the CPU.
            threads = slots.slot_count(device) // (2 if device == "cpu" else 1)
            self._threads[device] = ThreadPoolExecutor(max(1, threads))
        required, exact = self._options.lossgap_require, self._options.lossgap_exact
        for scenario in sorted(scenarios, key=_lasts_long, reverse=True):
            if (scenario.path, device) not in self._started:
                self._started[scenario.path, device] = self._threads[device].submit(
                    run_scenario, self._background[device], scenario, required=required, exact=exact
                )

    def result(
        self, scenario: Scenario, device: Device, upcoming: Iterable[Scenario]
    ) -> ScenarioResult:
        self.start((scenario, *upcoming), device)
        return self._started[scenario.path, device].result()

    def diff(self, device: Device) -> Diff:
        if device not in self._diffs:
            head, options = self.session_or_skip(device), self._options
            try:
                request = Request(
                    scenarios=self.diffed[device],
                    exact=options.lossgap_exact,
                    intents=tuple(map(parse_intent, options.lossgap_intended)),
                )
                with head.on(resolve_target(options.lossgap_base)) as base:
                    self._diffs[device] = run_diff(base, head, request)
            except LossgapError as error:
                self._diffs[device] = error
        if isinstance(found := self._diffs[device], LossgapError):
            raise pytest.fail.Exception(str(found), pytrace=False)
        return found

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()
        for threads in self._threads.values():
            threads.shutdown(cancel_futures=True)


def _lasts_long(scenario: Scenario) -> tuple[bool, bool]:
    """Started last, one that compiles kernels, or probes before its arms, would hold up the end."""
    return bool({"flash-linear-attention", "mamba-ssm"} & set(scenario.needs)), bool(scenario.fix)
