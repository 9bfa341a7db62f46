"""Inspection, after AnomalyDINO (Damm et al. 2025): a defect is a patch unlike every good one."""
