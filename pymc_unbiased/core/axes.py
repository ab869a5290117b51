"""What a field's axes are called in a result."""

from pymc_unbiased.core.layout import Field


def axis_names(field: Field) -> list[str]:
    given = field.dims or (None,) * len(field.shape)
    return [dim or f"{field.name}_dim_{axis}" for axis, dim in enumerate(given)]
