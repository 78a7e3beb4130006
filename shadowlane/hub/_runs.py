from fastapi import APIRouter, Request

from shadow_core.errors import RecordError
from shadow_core.replay import RunBatch
from shadowlane.features import parts
from shadowlane.hub.context import HubStore

router = APIRouter()

MAX_ID = 128
_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {
                "schema": {
                    "type": "object",
                    "required": ["runs"],
                    "properties": {
                        "runs": {
                            "type": "array",
                            "items": {
                                "type": "object",
                                "required": ["id"],
                                "properties": {"id": {"type": "string", "maxLength": MAX_ID}},
                            },
                        }
                    },
                }
            }
        },
    }
}


@router.post("/v1/runs", status_code=202, openapi_extra=_BODY)
async def post_runs(request: Request, store: HubStore) -> dict[str, int]:
    """Where a live agent's middleware sends its runs."""
    runs = RunBatch.from_json(await request.body()).runs
    if any(len(run.id) > MAX_ID for run in runs):
        raise RecordError(f"a run's id is longer than {MAX_ID} characters")
    tapes = runs
    for part in parts(lambda feature: feature.hub()):
        if part.observe_runs:
            tapes = await part.observe_runs(store, tapes)
    await store.runs.put(tapes)
    return {"accepted": len(runs)}
