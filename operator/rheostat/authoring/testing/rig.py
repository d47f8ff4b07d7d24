from rheostat.authoring.testing.harness import Amount as Amount  # old name  # noqa
from rheostat.authoring.testing.harness import BadStep as BadStep  # old name
from rheostat.authoring.testing.harness import Diagnosis as Explained  # old name
from rheostat.authoring.testing.harness import Mismatch as Mismatch  # old name
from rheostat.authoring.testing.harness import Harness as Rig  # old name
from rheostat.authoring.testing.harness import StepDuration as Span  # old name
from rheostat.authoring.testing.harness import BaseStep as Step  # old name
from rheostat.authoring.testing.harness import as_bytes as as_bytes  # old name
from rheostat.authoring.testing.harness import compare_entries as compare_entries  # old name
from rheostat.authoring.testing.harness import require_known as require_known  # old name

__all__ = [
    "Amount",
    "BadStep",
    "Explained",
    "Mismatch",
    "Rig",
    "Span",
    "Step",
    "as_bytes",
    "compare_entries",
    "require_known",
]
