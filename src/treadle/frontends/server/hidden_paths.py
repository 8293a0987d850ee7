"""What is the operator's, and is kept from a team's users."""

from pathlib import Path

from treadle.app.safety.roles import check_roles_hold
from treadle.app.settings import Loaded
from treadle.frontends.server.callers import Authenticator
from treadle.frontends.server.projects import Projects
from treadle.frontends.server.tasks.sources import Sources


def hidden_from_a_team(
    loaded: Loaded, projects: Projects, sources: Sources, authenticator: Authenticator
) -> list[Path]:
    """The server's own settings are not read in another project, which so would not know to hide them."""
    if not authenticator.serves_a_team:
        return []
    folders = projects.folders.values()
    check_roles_hold(loaded.settings, sources.root, folders)
    files = (Path(name) for name in loaded.files)
    return [
        *sources.private_folders(),
        *(one for one in files if not any(map(one.is_relative_to, folders))),
        *authenticator.key_files,  # whoever can change those can sign tokens
    ]
