"""From DICOM or raw NIfTI to registered, skull-stripped cases, and from masks back to DICOM.

Most modules here import the libraries of the ``dicom`` extra, so import them where they are used.
"""
