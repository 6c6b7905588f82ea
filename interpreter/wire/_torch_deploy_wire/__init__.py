"""How values cross. The Python host and the guest both import this, and neither the other."""
