import pytest

from check_includes import problems


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("snapshot/find/a.cpp", "store/b.h", True),
        ("snapshot/find/a.cpp", "snapshot/b.h", True),
        ("store/a.h", "snapshot/b.h", False),
        ("admin/a.cpp", "lookup/b.h", False),
        ("table/a.cpp", "citus/b.h", False),
        ("rules/a.h", "postgres.h", False),
        ("new/a.h", "pg/b.h", False),
    ],
)
def test_includes_point_to_earlier_layers(tmp_path, path, header, allowed):
    files = {path: f'#include "{header}"\n'} | ({header: ""} if "/" in header else {})
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    assert len(list(problems(tmp_path))) == (0 if allowed else 1)
