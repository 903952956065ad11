import subprocess
import sys

HEAD = "from hjb.kernels import kernel\n"


def test_a_cached_kernel_follows_a_change_in_one_that_it_calls(tmp_path):
    (tmp_path / "outer.py").write_text(
        f"{HEAD}from inner import inner\n@kernel\ndef outer(): return inner()\n"
    )
    for value in ("1", "22"):
        (tmp_path / "inner.py").write_text(f"{HEAD}@kernel\ndef inner(): return {value}\n")
        command = [sys.executable, "-c", "from outer import outer; print(outer())"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == value
