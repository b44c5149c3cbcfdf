"""`fairverify.repair`."""

from fairverify._analyses.repair import run as search
from fairverify._analyses.repair.result import Repair
from fairverify._files import write_whole
from fairverify._options import Options


def run(model: object, data: object, options: Options) -> Repair:
    page = options.outputs.html
    result = search.run(model, data, options)
    if page:
        from fairverify._html.repair import repair_page

        write_whole(page, repair_page(result, options))
    return result
