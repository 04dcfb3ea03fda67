#include "server/api/http/dashboard_route.h"

#include <event2/http.h>
#include <event2/keyvalq_struct.h>

#include "server/api/dashboard/answer.h"

json_t *fa_dashboard_route(const fa_service *service, const fa_run_slot *slot, const char *bearer,
                           const char *query, fa_error *err)
{
    fa_error why_not;
    bool sees_all = fa_access_require_admin(&service->access, bearer, &why_not);
    struct evkeyvalq fields;
    if (evhttp_parse_query_str(query ? query : "", &fields) != 0) {
        fa_fail(err, FA_INVALID, "expected a query like search=site&sort=-norm&page=2");
        return NULL;
    }
    fa_dashboard_query asked = {.search = evhttp_find_header(&fields, "search"),
                                .sort = evhttp_find_header(&fields, "sort"),
                                .only = evhttp_find_header(&fields, "only"),
                                .page = evhttp_find_header(&fields, "page")};
    const fa_run *run = slot->run;
    json_t *answer = fa_dashboard_answer(sees_all ? slot->activity : NULL,
                                         run ? fa_run_options_of(run) : slot->config, &asked, err);
    evhttp_clear_headers(&fields);
    return answer;
}
