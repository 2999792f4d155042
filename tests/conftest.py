def pytest_addoption(parser):
    parser.addoption("--draws", type=int, default=40, help="how many random cases a differential test draws")
    parser.addoption("--first-draw", type=int, default=0, help="the seed of the first of them")
