"""What asyncio lacks: threads, shared resources, worker pools and waits that outlast a cancel."""
