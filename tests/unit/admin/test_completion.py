import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
eval "$(_SHADOWPOST_COMPLETE=source_bash shadowpost)"
COMP_WORDS=(shadowpost split --topic coo) COMP_CWORD=3
$(complete -p shadowpost | sed 's/.*-F //')
echo "${COMPREPLY[@]}"
"""


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_a_topic():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(["bash", "-c", SCRIPT], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert result.stdout == "cooking\n", result.stderr
