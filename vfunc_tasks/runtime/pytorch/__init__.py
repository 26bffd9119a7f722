"""The parts of the oracle and the runner that use torch. Import them only after `import_torch`."""
