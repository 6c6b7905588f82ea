#error "This copy of pybind11 must lose to the one of torch."
