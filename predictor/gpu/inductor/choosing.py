"""Choosing among ATen, templates and a reduction for one GEMM or conv of a graph."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from hashlib import sha256
from operator import itemgetter
from statistics import geometric_mean
from typing import TYPE_CHECKING
from uuid import uuid4

import numpy as np
import torch

from ... import __version__
from ...config import Config
from ...errors import InputError
from ...families.inductor import Inductor
from ...families.inductor_conv import InductorConv
from ...families.tiling import Facts
from ...families.vendor import VENDOR, vendor_us
from ...model.finding import models_for
from ...model.model import Model
from ...problem import Conv2d, Gemm, Problem
from ...ranking import rank
from ..runtime import COMPILER, device_of
from .epilogues import ConvEpilogue, Epilogue
from .one_row import REDUCTION, suits_a_reduction
from .options import Options
from .site import GemmSite, Site

if TYPE_CHECKING:
    from ...data.recording import LiveRecorder

ALL = 100_000  # as a number of picks
# A template must be predicted to take at most this share of ATen's time. A near tie is not worth its compile.
WORTH_A_TEMPLATE = 0.98
# Beside the templates, ATen is about this much slower within a network than back to back, as the collector runs it.
ATEN_LAG_US = 0.3

log = logging.getLogger(__name__)


class Chooser:
    def __init__(self, options: Options, place: torch.device, warn: Callable[[str], None]) -> None:
        """An `InputError` says that this GPU has no model."""
        self._options, self._place, self._device, self._warn = options, place, device_of(place), warn
        self._models = {
            Inductor.name: self._models_of(Inductor.name, Gemm.op),
            InductorConv.name: self._models_of(InductorConv.name, Conv2d.op),
        }
        if not any(self._models.values()):
            raise self._no_model_of(Inductor.name)
        self._timed_us: dict[tuple[str, Gemm, tuple[Config, ...]], list[float]] = {}
        self._ranking = cache(self._rank)  # a network repeats a few problems in each layer

    def _given_model_of(self, kernel: str) -> Model | None:
        return self._options.model if self._options.model and self._options.model.header.kernel == kernel else None

    def _models_of(self, kernel: str, op: str) -> list[Model]:
        """A borrowed one could not say where a template beats this GPU's ATen."""
        given, found = self._given_model_of(kernel), (one.model for one in models_for(self._device, kernel, op))
        return [model for model in ([given] if given else found) if model.header.arch == self._device.arch]

    def _no_model_of(self, kernel: str) -> InputError:
        return InputError(
            f"there is no {kernel} model of {self._device.arch}, which is the arch of {self._device.name}"
        )

    @property
    def cache_key(self) -> str:
        """Of all that a choice depends on, outside the graph. A cached graph records nothing, so then none matches."""
        digests = [model.digest for models in self._models.values() for model in models]
        parts = (__version__, self._device, self._options.top_k, digests)
        return uuid4().hex if self._options.record else sha256(repr(parts).encode()).hexdigest()

    def choose(self, site: Site) -> Config:
        try:
            config, why = self._weigh(site)
        except InputError as error:
            config, why = VENDOR, str(error)
        log.info("%s: %s: %s", site, _name(site, config), why)
        return config

    def _weigh(self, site: Site) -> tuple[Config, str]:
        """An `InputError` says why the site is left to ATen."""
        if site.obstacle or site.place != self._place:
            raise InputError(site.obstacle or "it is on another GPU than the graph's first input")
        if not self._models[site.family.name]:
            raise self._no_model_of(site.family.name)
        if isinstance(site, GemmSite) and suits_a_reduction(site):
            return REDUCTION, "one row only streams the weight"
        problems, epilogue = site.problems(), site.epilogue()
        if problems[0].dtype == "tf32":
            raise InputError("a template would drop the last bits of a tf32 operand, where ATen rounds them")
        ranking = self._ranking(site.family.name, tuple(problems), epilogue, site.allows_tma)
        if self._options.top_k > 1 and isinstance(site, GemmSite) and not site.is_dynamic:
            times_us = self._measured_us(site, (VENDOR, *(config for config, _ in ranking[: self._options.top_k - 1])))
            best, share = min(self._shares(problems[0], times_us, epilogue).items(), key=itemgetter(1))
            takes, wins = "took", share < 1
        else:
            best, share = ranking[0]
            takes, wins = "is predicted to take", share <= WORTH_A_TEMPLATE
        fused = ", with a kernel saved by fusing" if epilogue.saves_a_kernel and site.may_fuse(best) else ""
        sizes = f", over dynamic sizes from {problems[1]} to {problems[2]}" if site.is_dynamic else ""
        return best if wins else VENDOR, f"the best template {takes} {share:.2f} of ATen's time{fused}{sizes}"

    def _rank(
        self, kernel: str, problems: Sequence[Problem], epilogue: Epilogue | ConvEpilogue, allows_tma: bool
    ) -> list[tuple[Config, float]]:
        """The templates that can run all the problems, with their mean shares of ATen's time, best first."""
        every = [self._shares(problem, self._predicted_us(kernel, problem), epilogue) for problem in problems]
        shares = {
            config: geometric_mean([one[config] for one in every])
            for config in every[0]
            if all(config in one for one in every) and (allows_tma or not config.knobs.get("tma"))
        }
        if not shares:
            raise InputError("none of the model's configs can run it")
        return sorted(shares.items(), key=itemgetter(1))

    def _shares(
        self, problem: Problem, times_us: Mapping[Config, float], epilogue: Epilogue | ConvEpilogue
    ) -> dict[Config, float]:
        """Each template's time, over that of ATen and of the kernel that would have to follow it."""
        configs = [config for config in times_us if config != VENDOR]
        extras = epilogue.extras(problem, self._device, configs)
        templates_us = np.array([times_us[config] for config in configs]) + extras.template_us
        shares = templates_us / (times_us[VENDOR] + extras.aten_us)
        return dict(zip(configs, shares.tolist()))

    def _predicted_us(self, kernel: str, problem: Problem) -> dict[Config, float]:
        """The model gives relative speeds, and a rough time of the fastest gives them a scale."""
        picks = rank(problem, self._device, top=ALL, kernel=kernel, model=self._given_model_of(kernel))
        if picks[0].source != "model" or picks[0].extrapolated:
            raise InputError(picks[0].reason)
        speeds = {pick.config: pick.efficiency for pick in picks if pick.efficiency}
        if VENDOR not in speeds:
            raise InputError("the model has no timings of ATen to compare with")
        best_us = vendor_us(Facts.of(problem, self._device))
        times_us = {config: best_us / speed for config, speed in speeds.items()}
        return times_us | {VENDOR: times_us[VENDOR] + ATEN_LAG_US}

    def _measured_us(self, site: GemmSite, configs: tuple[Config, ...]) -> dict[Config, float]:
        """The first config is ATen. Like GEMMs of a graph are timed once."""
        problem = site.problems()[0]
        if (times_us := self._timed_us.get(key := (site.op, problem, configs))) is None:
            times_us = self._timed_us[key] = site.time_us(configs)
            if self._options.record:
                self._recorder.add(self._device, problem, list(configs), times_us, times_us[0])
        return dict(zip(configs, times_us))

    @cached_property
    def _recorder(self) -> "LiveRecorder":
        from ...data.recording import LiveRecorder  # it needs pandas, which a compile does not

        return LiveRecorder(str(self._options.record), Inductor.name, COMPILER, self._warn)


def _name(site: Site, config: Config) -> str:
    if config in (VENDOR, REDUCTION):
        return "ATen" if config == VENDOR else "a reduction"
    return f"the {site.family.runner(config)} template, {config}"
