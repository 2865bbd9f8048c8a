"""Generate turnwire_schemas from openapi/."""

import sys
from pathlib import Path

from generation import package
from generation.apis import APIS
from generation.checkout import Checkout, read_json

checkout = Checkout(Path(__file__).resolve().parents[1])
files = package.sources(
    package.assemble(api, read_json(checkout.contract(api)), checkout) for api in APIS
)
if "--check" in sys.argv:
    sys.exit(", ".join(package.stale(files, checkout)) or None)
package.write(files, checkout)
