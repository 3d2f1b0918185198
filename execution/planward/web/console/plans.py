"""The list of plans, and a plan's page."""

from fastapi import APIRouter

router = APIRouter()
