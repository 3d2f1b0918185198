"""The page of tools."""

from fastapi import APIRouter

router = APIRouter()
