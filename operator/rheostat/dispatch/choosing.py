from rheostat.dispatch.choice import Choice as Choice  # old name  # noqa
from rheostat.dispatch.choice import CompiledFilter as Filter  # old name
from rheostat.dispatch.choice import RuleFailed as RuleFailed  # old name
from rheostat.dispatch.choice import ChoiceRules as Rules  # old name
from rheostat.dispatch.choice import BackendResult as Verdict  # old name
from rheostat.dispatch.choice import choose as choose  # old name
from rheostat.dispatch.choice import explain as explain  # old name

__all__ = ["Choice", "Filter", "RuleFailed", "Rules", "Verdict", "choose", "explain"]
