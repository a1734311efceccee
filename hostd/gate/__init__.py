"""The one gate: validate, policy, approval, sandbox, run, bound and mask, log and audit."""
