"""The only code that patches Ultralytics.

Importing Ultralytics imports these modules, so none of them imports Ultralytics, torch or a layer at its top.
"""
