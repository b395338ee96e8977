"""The engine's dealings with hubs: grants, authorization, pins and notices. Doors use `engine.hub_access`."""
