"""The Django side of Manyarms, a subpackage per job."""
