"""Background tasks, and workflows, which run as tasks."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import FileResponse, Response

from treadle.core import threads
from treadle.core.effects import Mode
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.routing import Body, Routes
from treadle.frontends.server.service import Service
from treadle.frontends.server.tasks.views import RepositoryView, TaskDiff, TaskView, WorkflowView

routes = Routes()

Name = Annotated[str, Meta(max_length=200)]
Line = Annotated[str, Meta(max_length=2_000)]
_PATCH = "text/x-patch"


class NewTask(Body, frozen=True):
    """`repository` is a name from /api/repositories, by default the first. The operator can give a URL or a path.

    `base` is a branch, a tag or a commit. `until` is a command that must pass.
    """

    prompt: Annotated[str, Meta(max_length=200_000)]
    repository: Line = ""
    base: Name = ""
    until: Line = ""
    title: Name = ""
    mode: Mode | None = None
    model: Name = ""


class NewRun(Body, frozen=True):
    """It runs in the project itself, or with `clone`, in a fresh clone of `base`."""

    workflow: Annotated[str, Meta(min_length=1, max_length=200)]
    inputs: dict[str, Any] = {}  # noqa: RUF012
    project: Name = ""
    clone: bool = False
    base: Name = ""
    title: Name = ""
    mode: Mode | None = None
    model: Name = ""


class TaskListing(Struct, frozen=True):
    trigger: Annotated[str, Meta(description="Only those that this trigger has started")] = ""
    limit: Annotated[int, Meta(ge=1, le=1_000)] = 100
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0


class TaskList(Struct, frozen=True):
    tasks: list[TaskView]
    total: int


@routes.add("GET /api/repositories")
async def list_repositories(service: Service, caller: Caller) -> list[RepositoryView]:
    """The projects and repositories that you can start a task from"""
    return [RepositoryView(name, bool(one.github)) for name, one in service.sources.of(caller).items()]


@routes.add("GET /api/tasks")
async def list_tasks(service: Service, caller: Caller, query: TaskListing) -> TaskList:
    """Your tasks and runs of workflows, the latest first"""
    found = [one for one in service.tasks.of(caller) if query.trigger in ("", one.order.trigger)]
    return TaskList([service.tasks.view(one) for one in found[query.offset :][: query.limit]], len(found))


@routes.add("POST /api/tasks", status=201)
async def create_task(service: Service, caller: Caller, body: NewTask) -> TaskView:
    """Work on a prompt in a fresh clone, and leave a branch

    The answer comes once the task is stored. If there is no room, it waits in the queue.
    """
    from treadle.frontends.server.tasks.records import Order

    order = Order(**{name: getattr(body, name) for name in body.__struct_fields__})
    return service.tasks.view(service.tasks.add(caller, order))


@routes.add("GET /api/tasks/{task}")
async def read_task(service: Service, caller: Caller, task: str) -> TaskView:
    """A task's state, with its steps and its result"""
    return service.tasks.view(service.tasks.find(caller, task))


@routes.add("GET /api/tasks/{task}/diff")
async def read_task_diff(service: Service, caller: Caller, task: str) -> TaskDiff:
    """Each file that the task has changed, as of its latest end"""
    from treadle.frontends.server.tasks.diffs import load_diffs

    found = service.tasks.find(caller, task)
    return TaskDiff(await threads.call(load_diffs, service.tasks.store.folder_of(found)) if found.commit else [])


@routes.add("GET /api/tasks/{task}/patch", media=_PATCH)
async def read_task_patch(service: Service, caller: Caller, task: str) -> Response:
    """The same with nothing cut, for `git apply`"""
    from treadle.frontends.server.tasks.diffs import patch_file

    path = patch_file(service.tasks.store.folder_of(service.tasks.find(caller, task)))
    return FileResponse(path, media_type=_PATCH) if path.exists() else Response(media_type=_PATCH)


@routes.add("POST /api/tasks/{task}/cancel")
async def cancel_task(service: Service, caller: Caller, task: str) -> TaskView:
    """Stop a task. Its diff is kept, and no branch is pushed. If its work has ended, the answer is 409."""
    found = service.tasks.find(caller, task)
    await service.tasks.cancel(found)
    return service.tasks.view(found)


@routes.add("GET /api/workflows")
async def list_workflows(service: Service, caller: Caller) -> list[WorkflowView]:
    """The workflows in your projects' folder .treadle/workflows"""
    from treadle.frontends.server.tasks.workflows import workflows_in

    projects = service.projects.of(caller).items()
    return [view for name, folder in projects for view in await threads.call(workflows_in, name, folder)]


@routes.add("POST /api/workflows", status=201)
async def run_workflow(service: Service, caller: Caller, body: NewRun) -> TaskView:
    """Run a workflow, as a task. An `approve` step is a question of its session."""
    from treadle.frontends.server.tasks.records import Order

    given = {name: getattr(body, name) for name in body.__struct_fields__ if name != "project"}
    order = Order(repository=service.projects.choose(caller, body.project), **given)
    return service.tasks.view(service.tasks.add(caller, order))
