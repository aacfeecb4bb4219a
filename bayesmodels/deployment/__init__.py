"""A model with its costs and limits, as a policy that can be audited and handed over."""
