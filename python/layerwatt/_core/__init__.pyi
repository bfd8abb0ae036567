from .bench import *  # noqa: F403
from .capture import *  # noqa: F403
from .count import *  # noqa: F403
from .results import *  # noqa: F403
from .series import *  # noqa: F403
from .session import *  # noqa: F403
from .tune import *  # noqa: F403

version: str
