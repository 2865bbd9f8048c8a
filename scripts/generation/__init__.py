"""Turns upstream OpenAPI documents into the `turnwire_schemas` packages.

generating:  contract -> normalise -> naming -> overlay -> structs, tables -> render
updating:    upstream -> contract -> pairing -> renames, drift, imports, coverage -> report
"""
