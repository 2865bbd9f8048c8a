"""Turns upstream OpenAPI documents into the `turnwire_schemas` packages.

upstream -> contract -> normalise -> naming -> overlay -> sides -> render -> generated/
"""
