"""A first run and a routine run at 10M simulated visits, on PostgreSQL."""

from bench import harness, mining

if __name__ == "__main__":
    size = (300_000, 10_000) if harness.parse_arguments().quick else (10_000_000, 200_000)
    with harness.create_project(**mining.SETTINGS) as project:
        harness.print_table("A large run", mining.RUN_HEADER, mining.iter_simulated_runs(project, *size))
