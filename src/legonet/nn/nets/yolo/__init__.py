"""YOLOv8n-seg, written from descriptions of it: the network, its boxes, and painting what it finds."""
