"""Find and mend damage to any file of an evaluation's folder.

Most of it is stored twice: the three files of results repeat the workers' files, and a report
repeats the results. So a file is made again from the others, and nothing is played.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import ConfigDict

from dqn_core.errors import BadInput, Damaged
from dqn_core.records import NewerFormat, Stored
from pipeline.evaluation import episodes
from pipeline.evaluation.episodes import CLIPS, SCORES, STORES, ClipsFile, EpisodeStore, ScoresFile
from pipeline.evaluation.plan import read_manifest
from pipeline.evaluation.results import (
    DETAILS,
    EPISODES,
    REPORT,
    SUMMARY,
    TABLE,
    Details,
    Summary,
    gather,
    read_curve,
    read_episodes,
)
from pipeline.evaluation.seal import verify_report
from pipeline.evaluation.storage import Location

SET_ASIDE = ".damaged"  # ends the name of what cannot be made again


class _AnySummary(Stored):
    model_config = ConfigDict(extra="ignore")


class _Fault(NamedTuple):
    sentence: str
    remedy: Callable[[], str] | None  # None where the file may well be whole


def damage(folder: Path) -> list[str]:
    """A sentence for each file that is damaged, missing or unreadable."""
    return list(dict.fromkeys(fault.sentence for fault in _Inspection(Location.of(folder)).faults))


def mend(folder: Path) -> list[str]:
    """Mend what `damage` finds, and say what was done. After a failed read, nothing is."""
    faults = _Inspection(Location.of(folder)).faults
    if doubts := [fault.sentence for fault in faults if not fault.remedy]:
        return [f"{doubt} Nothing in {folder} was changed." for doubt in doubts]
    try:
        return [remedy() for remedy in dict.fromkeys(fault.remedy for fault in faults) if remedy]
    except OSError as error:
        return [f"{folder} could not be mended: {error.strerror}."]


class _Inspection:
    """Reads every file. `faults` are in an order in which they can be mended."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self.faults: list[_Fault] = []
        if any(name in folder.names() for name in (EPISODES, DETAILS, STORES)):
            self._inspect_evaluation()
            self._inspect_report(self._report_again)
        else:  # a comparison, whose evaluations are elsewhere
            remedy = partial(self._set_aside, SUMMARY, REPORT, TABLE)
            file = folder / SUMMARY
            self._read(file, lambda: _AnySummary.parse(file.read(), str(file)), remedy)
            self._inspect_report(remedy)

    def _inspect_evaluation(self) -> None:
        folder = self._folder
        self._summary = self._read(folder / SUMMARY, partial(Summary.read, folder), self._regather)
        self._details = self._read(folder / DETAILS, partial(Details.read, folder), self._regather)
        self._episodes = self._read(
            folder / EPISODES, partial(read_episodes, folder, self._summary), self._regather
        )
        self._series = self._summary.series if self._summary else None
        if not self._series and self._details:
            self._series = self._details.series
        if (folder / SUMMARY).exists() or self._details:
            self.faults += self._absent([SUMMARY, DETAILS, EPISODES], self._regather)
        # The results are made again from the workers' files, so those are mended first.
        of_results, self.faults = self.faults, []
        for key in (folder / STORES).names():
            self._inspect_store(folder / STORES / key)
        self.faults += of_results

    def _inspect_report(self, remedy: Callable[[], str]) -> None:
        page, table = self._folder / REPORT, self._folder / TABLE
        absent = list(self._absent([REPORT, TABLE], remedy))
        if not absent:
            self._read(page, partial(verify_report, page, table), remedy)
        elif len(absent) == 1:
            self.faults += absent

    def _read[T](
        self, file: Location, read: Callable[[], T], remedy: Callable[[], str]
    ) -> T | None:
        try:
            return read() if file.exists() else None
        except Damaged as error:
            self.faults.append(_Fault(f"{str(error).rstrip('.')}.", remedy))
        except NewerFormat as error:
            self.faults.append(_Fault(str(error), None))
        except FileNotFoundError:
            pass  # the partner that a file of format 1 is checked against, and is named as missing
        except OSError as error:
            self.faults.append(_Fault(f"{file} could not be read: {error.strerror}.", None))
        return None

    def _absent(self, names: list[str], remedy: Callable[[], str]) -> Iterator[_Fault]:
        files = (self._folder / name for name in names)
        return (_Fault(f"{file} is missing.", remedy) for file in files if not file.exists())

    def _inspect_store(self, store: Location) -> None:
        names = set(store.names())
        stems = {name.removesuffix(SCORES).removesuffix(CLIPS) for name in names} - names
        held, orphans = set(), {}
        for stem in sorted(stems):
            remedy = partial(self._restore, store, stem)
            scores = self._read(
                store / (stem + SCORES), partial(episodes.read_scores, store, stem), remedy
            )
            clips = self._read(
                store / (stem + CLIPS), partial(episodes.read_clips, store, stem), remedy
            )
            held |= {one.episode for one in scores or ()}
            if stem + CLIPS not in names:
                self.faults.append(_Fault(f"{store / (stem + CLIPS)} is missing.", remedy))
            elif stem + SCORES not in names:
                orphans[stem] = set(clips or ()), remedy
        # A kill between a worker's two writes also leaves clips alone, but loses no result.
        counted = {one.episode for one in self._counted_in(store)}
        at_random = self._series and self._series.played_at_random().key == store.name
        reported = at_random and (self._folder / REPORT).exists()
        for stem, (numbers, remedy) in orphans.items():
            if (numbers if reported else numbers & counted) - held:
                self.faults.append(_Fault(f"{store / (stem + SCORES)} is missing.", remedy))

    def _counted_in(self, store: Location) -> list[episodes.PlayedEpisode]:
        """The evaluation's own episodes, if this is their store and the summary agrees."""
        ours = self._summary and self._summary.key == store.name
        return self._episodes if ours and self._episodes else []

    def _restore(self, store: Location, stem: str) -> str:
        """Write a worker's two files again, each with what other files still hold of it."""
        counted = self._counted_in(store)
        try:
            scores = episodes.read_scores(store, stem)
        except Damaged, FileNotFoundError:
            scores = None
        try:
            clips = episodes.read_clips(store, stem)
        except Damaged, FileNotFoundError:
            clips = None
        if scores is None:
            scores = [one for one in counted if clips is None or one.episode in clips]
        if clips is None:
            filmed = (self._details.best, self._details.worst) if counted and self._details else ()
            clips = {clip.episode: clip for clip in filmed if clip}
        (store / (stem + CLIPS)).write(ClipsFile(clips=list(clips.values())).dump())
        (store / (stem + SCORES)).write(ScoresFile(games=scores).dump())
        return f"Wrote {store / stem} again. What was lost is played when it is next needed."

    def _regather(self) -> str:
        series, summary = self._series, self._summary
        count = summary.episodes if summary else len(self._episodes or ())
        if series and count:
            store = EpisodeStore(self._folder / STORES / series.key, count)
            store.extremes()
            for error in store.passed_over.values():
                if isinstance(error, OSError):
                    raise error
            if not store.missing():
                curve = self._details.curve if self._details else []
                with suppress(BadInput):  # the model may have gone, or have been replaced
                    model = Location.of(series.model) if series.model and not curve else None
                    if model and not model.remote and read_manifest(model).id == series.manifest.id:
                        curve = read_curve(series, ())
                last = summary.model_dump(include={"new_episodes", "seconds"}) if summary else {}
                gather(
                    series, store, self._folder, curve, **{"new_episodes": 0, "seconds": 0} | last
                )
                return f"Wrote the results in {self._folder} again, from the stored episodes."
        return self._set_aside(SUMMARY, DETAILS, EPISODES)

    def _report_again(self) -> str:
        from pipeline.report import write_report

        if not (self._folder / SUMMARY).exists():
            return self._set_aside(REPORT, TABLE)
        write_report(self._folder.place, (self._folder / REPORT).place)
        return f"Wrote {self._folder / REPORT} and its table again."

    def _set_aside(self, *names: str) -> str:
        folder = Path(self._folder.address)
        moved = [name for name in names if (folder / name).exists()]
        for name in moved:
            (folder / name).replace(folder / (name + SET_ASIDE))
        return (
            f"Set aside {', '.join(moved)} in {folder}, as NAME{SET_ASIDE}. "
            "The same command writes new ones."
        )
