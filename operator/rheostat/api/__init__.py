"""Defines the four resources as typed models. The CRDs are generated from these models."""
