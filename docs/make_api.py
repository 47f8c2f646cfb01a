"""Write api.md, beside this file, from the docstrings of the public names."""

import annotationlib
import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import pdp_jax

PAGE = Path(__file__).with_name("api.md")
HEADING = """# API reference

Every public name, as `help()` describes it. `python docs/make_api.py` writes this page from the
docstrings, and the tests run its examples.
"""


def public():
    """Each public class and function, by the name that users write."""
    found = {}
    for name in sorted(pdp_jax.__all__, key=str.lower):
        value = getattr(pdp_jax, name)
        if inspect.ismodule(value):
            found |= {f"{name}.{own}": getattr(value, own) for own in value.__all__}
        else:
            found[name] = value
    return found


def members(cls):
    """The methods and properties that this package gives a class, less those of a public base."""
    found, documented = {}, list(public().values())
    for base in cls.__mro__:
        if base is not cls and base in documented:
            break
        if base.__module__.startswith("pdp_jax") and base.__name__ != "Pytree":
            for name, value in vars(base).items():
                callable_ = inspect.isfunction(value) or isinstance(value, classmethod)
                if name[0] != "_" and (callable_ or isinstance(value, property | cached_property)):
                    found.setdefault(name, getattr(cls, name))
    return found


def _title(name, value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Warning)):
        return name
    signature = inspect.signature(value, annotation_format=annotationlib.Format.STRING)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    shown = inspect.Signature([p for p in parameters if p.name != "self"])
    return name + re.sub(r"=(\w+)\((?:[^()]|\([^()]*\))*\)", r"=\1()", str(shown))


def _markdown(value):
    """Sections such as "Args:" become lists, and "Example:" a block of code."""
    text, *sections = re.split(r"(?m)^(\w+):\n", inspect.getdoc(value) or "")
    parts = [text.strip()]
    for name, body in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(body).strip()
        if name == "Example":
            parts.append(f"```pycon\n{body}\n```")
        else:
            body = re.sub(r"(?m)^([*\w]+): ", r"- `\1`: ", body).replace("\n    ", "\n  ")
            parts.append(f"{name}:\n\n{body}")
    return "\n\n".join(parts)


def page():
    """The text of the reference."""
    parts = [HEADING.strip()]
    for name, value in public().items():
        parts += [f"## {name}", f"`{_title(name, value)}`", _markdown(value)]
        for own, member in members(value).items() if inspect.isclass(value) else ():
            parts.append(f"**`{_title(own, member)}`**: {_markdown(member)}")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
