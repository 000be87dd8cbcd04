"""What this plugin offers trimtab."""

from trimtab.plugin import Catalog, hookimpl
from trimtab_azure import catalog


@hookimpl
def trimtab_instance_catalog() -> Catalog:
    header = catalog.header()
    return Catalog(
        name="azure",
        source=f"{header['credit']}, as of {header['date']}; pay-as-you-go Linux prices in {header['region']}",
        region=header["region"],
        load=catalog.built_in_types,
        derive=catalog.in_any_case,
        usual_types=("Standard_[DEF][0-9]*s_v[5-7]", "Standard_F[0-9]*s_v2"),
    )
