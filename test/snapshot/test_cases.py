from support.cases import each_case, run_case


@each_case
def test_case(conn, case):
    run_case(conn, case)
