"""Hooks given to YAML, Jinja, dateutil, attrs, regex and tomlkit hold in workers."""

import fractions

import attrs
import dateutil.parser
import jinja2
import regex
import tomlkit
import yaml
from torch.utils.data import DataLoader, Dataset


class Span(yaml.YAMLObject):
    yaml_tag = "!span"
    yaml_loader = yaml.SafeLoader


@attrs.define
class Score:
    value: int = attrs.field(validator=attrs.validators.gt(0))


TEMPLATES = jinja2.Environment(
    loader=jinja2.DictLoader({"a": "{{ x | loud }}{{ end }}{{ y | tojson }}"})
)


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return {
            "object": vars(yaml.safe_load("!span {start: 1}")),
            "joined": yaml.safe_load("!join [a, b]"),
            "dumped": yaml.safe_dump(fractions.Fraction(1, 3)),
            "prompt": TEMPLATES.get_template("a").render(x="hi", y={"b": 1, "a": 2}),
            "date": str(dateutil.parser.parse("01/02/2020")),
            "unchecked": Score(-1).value,
            "regex": bool(regex.fullmatch("(?i)ss", "ß")),
            "toml": tomlkit.dumps({"a": fractions.Fraction(1, 3)}),
        }


if __name__ == "__main__":
    yaml.add_constructor(
        "!join", lambda loader, node: "".join(loader.construct_sequence(node)), yaml.SafeLoader
    )
    yaml.SafeDumper.add_representer(
        fractions.Fraction, lambda dumper, it: dumper.represent_str(str(it))
    )
    TEMPLATES.filters["loud"] = str.upper
    TEMPLATES.globals["end"] = "."
    TEMPLATES.policies["json.dumps_kwargs"] = {"sort_keys": False}
    TEMPLATES.get_template("a")
    dateutil.parser.DEFAULTPARSER.info.dayfirst = True
    regex.DEFAULT_VERSION = regex.VERSION1
    tomlkit.register_encoder(lambda it: tomlkit.string(str(it)))
    with attrs.validators.disabled():
        seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
        wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
