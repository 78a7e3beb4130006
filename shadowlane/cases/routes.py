"""Comparisons as case files, and the results of cases and smoke runs."""

import asyncio
import io
import time
import zipfile
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from shadow_core.cases.summary import CasesSummary
from shadow_core.errors import RecordError, ShadowlaneError
from shadow_core.record import Json
from shadow_store.stored import StoredComparison
from shadowlane.cases._export import CaseFile, export, noisy_writes, steady_reads
from shadowlane.cases.store import CaseResults, for_the_hub
from shadowlane.config import Store
from shadowlane.hub.comparisons import stored_comparisons
from shadowlane.hub.context import HubStore
from shadowlane.review.labels.store import Labels
from shadowlane.verdict.api import PairId, assess_known

router = APIRouter(prefix="/v1")

_RECENT = 100  # comparisons that are searched for reads that never vary
_MAX_CATEGORIES = 100  # each is a metric's label
_ANY_OBJECT = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}

ComparisonId = Annotated[str | None, Query(description="One comparison.")]
FindingKey = Annotated[str | None, Query(description="This finding's examples.")]
LabelId = Annotated[
    str | None, Query(description="A labelled pair's id, or `worse` for all those.")
]


@router.get("/cases")
async def cases(
    store: HubStore,
    comparison: ComparisonId = None,
    finding: FindingKey = None,
    label: LabelId = None,
    pair: PairId = None,
) -> dict[str, Json]:
    """Case files, and the reason for each example that cannot be one."""
    files, skipped = await _export(store, comparison, finding, label, pair)
    return {"files": [file.to_dict() for file in files], "skipped": skipped}


@router.get("/cases/download", response_class=Response)
async def download(
    store: HubStore,
    comparison: ComparisonId = None,
    finding: FindingKey = None,
    label: LabelId = None,
    pair: PairId = None,
) -> Response:
    """A comparison as one YAML file, or a finding's examples as a zip archive."""
    files, skipped = await _export(store, comparison, finding, label, pair)
    if comparison or label not in (None, "", "worse"):
        return _attachment(files[0].name, files[0].text.encode(), "application/yaml")
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            archive.writestr(file.name, file.text)
        if skipped:
            archive.writestr("skipped.txt", "\n".join(skipped) + "\n")
    return _attachment("cases.zip", content.getvalue(), "application/zip")


def _attachment(name: str, content: bytes, media_type: str) -> Response:
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type=media_type)


async def _export(
    store: Store, comparison: str | None, finding: str | None, label: str | None, pair: str | None
) -> tuple[list[CaseFile], list[str]]:
    if store.config.kind != "agent":
        raise HTTPException(400, "cases run on an agent, and this service shadows a bare model")
    noisy: list[str] = []
    if label:
        chosen = await _labelled(store, label, pair)
    else:
        ids, noisy = ([comparison], []) if comparison else await _examples(store, finding, pair)
        chosen = await stored_comparisons(store, ids)
    if not chosen:
        which = "is no such comparison" if comparison else "is no example left"
        raise HTTPException(404, f"there {which}: it may be past retention")
    recent = await store.comparisons.get(await store.comparisons.latest(chosen[0].pair.id, _RECENT))
    files: list[CaseFile] = []
    skipped: list[str] = []

    def write() -> None:
        steady = steady_reads([*map(StoredComparison.from_json, recent)])
        for stored in chosen:
            try:
                files.append(export(stored, store.config, finding, steady, noisy))
            except ShadowlaneError as error:
                skipped.append(f"{stored.id} cannot be a case: {error}")

    await asyncio.to_thread(write)
    if not files:
        raise HTTPException(400, skipped[0])
    return files, skipped


async def _labelled(store: Store, id: str, pair: str | None) -> list[StoredComparison]:
    labels = Labels(store.link)
    if id == "worse":
        every = await labels.of(pair or (await assess_known(store, None)).pair_id or "")
        chosen = [label for label in every if label.candidate_is == "worse"]
    else:  # a case would give away the sides of a pair that has no label yet
        chosen = [label] if (label := await labels.get(id)) and label.candidate_is else []
    if not chosen:
        raise HTTPException(404, "no such pair has been labelled")
    found = []
    for each in chosen:
        kept = await labels.pools.kept(each.id)
        found += [kept] if kept else await stored_comparisons(store, [each.comparison])
    return list({stored.id: stored for stored in found}.values())


async def _examples(
    store: Store, finding: str | None, pair: str | None
) -> tuple[list[str], list[str]]:
    """The ids of the finding's examples, and the tools that its cases leave unchecked."""
    if not finding:
        raise HTTPException(400, "name a `comparison` or a `finding`")
    totals = (await assess_known(store, pair)).findings
    for total in totals:
        if total.finding.key == finding:
            return total.examples, noisy_writes(totals, finding, store.config)
    raise HTTPException(404, f"there is no finding {finding!r}: `shadowlane check` lists them")


@router.post("/cases/results", openapi_extra={"requestBody": _ANY_OBJECT})
async def report(request: Request, store: HubStore) -> dict[str, int]:
    """Where `shadowlane cases run --report` sends its summary."""
    summary = CasesSummary.from_json(await request.body())
    if len(summary.categories) > _MAX_CATEGORIES:
        raise RecordError(f"a report may have up to {_MAX_CATEGORIES} categories")
    summary.at = min(summary.at, time.time())  # or a fast clock would keep it the latest
    await CaseResults(store.link).report(for_the_hub(summary))
    return {"trials": summary.total.trials}


@router.get("/cases/results")
async def reported(store: HubStore) -> dict[str, Json]:
    """The latest report as `summary`, and each version's in `reports`, the latest first."""
    reports = [each.to_dict() for each in await CaseResults(store.link).reports()]
    return {"summary": reports[0] if reports else None, "reports": reports}


@router.get("/smoke")
async def smoke(store: HubStore) -> dict[str, Json]:
    """The latest smoke run of each case."""
    results = await CaseResults(store.link).smoke() if store.config.smoke else []
    return {"enabled": bool(store.config.smoke), "results": [each.to_dict() for each in results]}
