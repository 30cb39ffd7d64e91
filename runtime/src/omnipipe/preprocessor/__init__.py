"""The front door: fetch, probe, plan, route, decode."""
