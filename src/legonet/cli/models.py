from typing import Annotated

import typer

from legonet.cli._training_options import Plugins


def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with each model's options.")] = False,
    plugin: Plugins = None,
) -> None:
    """List the models, with their sizes and costs."""
    import pandas as pd

    from legonet.api.models import models

    table = models(plugins=plugin or ())
    if as_json:
        print(table.to_json(orient="records", indent=2, default_handler=repr))
        return
    width = table["name"].str.len().max()
    print(f"{'name':{width}}  dims   parameters    GMACs  {'input':10}  source")
    for row in table.to_dict("records"):
        parameters = "-" if pd.isna(row["parameters"]) else f"{row['parameters']:,}"
        gmacs = "-" if pd.isna(row["gmacs"]) else f"{row['gmacs']:.1f}"
        source = f"{row['source']} ({row['note']})" if row["note"] else row["source"]
        size = f"{row['dims']:4}  {parameters:>11}  {gmacs:>7}  {row['input']:10}"
        print(f"{row['name']:{width}}  {size}  {source}")
    print("\nGMACs: billions of multiply-adds in one pass over that input, with one channel in and one out.")
