"""The bytes of files, in a folder or an S3 bucket.

An object is named `<owner>/<sha256>/<copy>`. The owner is a principal and a tenant, and is never read from a handle, so
no handle leads to another's bytes. Each save makes a new copy, so a sweep that has listed the old ones cannot take it.
"""
