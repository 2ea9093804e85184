"""Vector stores: exact, IVF, GPU and Milvus."""
