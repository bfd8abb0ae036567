"""`layerwatt run` puts this on the PYTHONPATH of its command, for any interpreter to find.

It imports nothing that Python has not loaded already, until the process imports torch or Keras.
"""

import os
import sys

_HERE = os.path.dirname(__file__)


def _warn_once(problem: str) -> None:
    """Once for the whole command, however many processes have the problem."""
    try:
        os.close(os.open(_HERE + "/warned", os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        sys.stderr.write("layerwatt: warning: " + problem + "\n")
    except (OSError, AttributeError, ValueError):
        pass


def _arm(module: str, *arguments: object) -> None:
    try:
        __import__(module, fromlist=["arm"]).arm(*arguments)
    except Exception as error:  # noqa: BLE001 - the job goes on
        _warn_once(
            f"{sys.executable} cannot load layerwatt ({error}), so its layers are not profiled. "
            "Install layerwatt for that interpreter."
        )


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: object, around: object) -> None:
        self._loader = loader
        self._around = around

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: object) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._around(lambda: self._loader.exec_module(module))


class _Finder:
    def __init__(self) -> None:
        self.wanted = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        around = self.wanted.pop(name, None)  # Taken out, so that a finder may ask us in turn.
        if around is None:
            return None
        try:
            for finder in sys.meta_path:
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, around)
                    return spec
            return None
        finally:
            self.wanted[name] = around  # Finding a module is not yet importing it.


_finder = _Finder()
_around_import = _finder.wanted.__setitem__


def _import_torch(run: object) -> None:
    run()
    _arm("layerwatt._auto", _around_import, _warn_once)


def _import_keras(run: object) -> None:
    run()
    _arm("layerwatt._keras.auto", _warn_once)


def _chain() -> None:
    """Runs the sitecustomize that this one hides, which then stands in its place."""
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    this = sys.modules.pop(__name__)
    try:
        import sitecustomize  # noqa: F401
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


# Of nested launches, the innermost has the process.
if not any(
    type(finder).__module__ == __name__ for finder in sys.meta_path if hasattr(finder, "wanted")
):
    _around_import("torch", _import_torch)
    _around_import("keras", _import_keras)
    sys.meta_path.insert(0, _finder)
_chain()
