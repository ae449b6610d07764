#include "citus/row_text.h"

#include "pg/settings.h"

extern "C" {
#include "access/transam.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/typcache.h"
}

namespace scd2::citus {
namespace {

// The text of money depends on the locale, and that of regclass and its like on the search_path.
bool may_depend_on_more_than_formats(Oid type) {
    type = getBaseType(type);
    if (Oid element = get_element_type(type); OidIsValid(element))
        return may_depend_on_more_than_formats(element);
    if (type >= FirstGenbkiObjectId)
        return !type_is_enum(type);
    return type == MONEYOID || strncmp(format_type_be(type), "reg", 3) == 0;
}

} // namespace

RowText::RowText(TupleDesc columns)
    : row_(pg::make_virtual_slot(BlessTupleDesc(pg::descriptor_of(pg::columns_of(columns))))) {
    fmgr_info(F_RECORD_IN, &input_);
    fmgr_info(F_RECORD_OUT, &output_);
    for (const pg::Column &column : pg::columns_of(columns))
        needs_all_settings_ |= may_depend_on_more_than_formats(column.type);
}

void RowText::with_settings(pg::Callback<void()> body) const {
    if (needs_all_settings_)
        pg::with_fixed_settings(body);
    else
        pg::with_fixed_output(body);
}

Datum RowText::write(Datum record) {
    const char *text = nullptr;
    with_settings([&] { text = OutputFunctionCall(&output_, record); });
    return CStringGetTextDatum(text);
}

Datum RowText::write(const TupleTableSlot *row) {
    return write(
        HeapTupleGetDatum(heap_form_tuple(row_->tts_tupleDescriptor, row->tts_values, row->tts_isnull)));
}

TupleTableSlot *RowText::read(const char *text) {
    TupleDesc columns = row_->tts_tupleDescriptor;
    HeapTupleData tuple{};
    with_settings([&] {
        tuple.t_data = DatumGetHeapTupleHeader(
            InputFunctionCall(&input_, const_cast<char *>(text), RECORDOID, columns->tdtypmod));
    });
    tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
    heap_deform_tuple(&tuple, columns, row_->tts_values, row_->tts_isnull);
    return row_;
}

SQL_FUNCTION(scd2_row_text) {
    // A call in a query has rows of one type only.
    if (!fcinfo->flinfo->fn_extra) {
        HeapTupleHeader row = PG_GETARG_HEAPTUPLEHEADER(0);
        MemoryContext outer = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
        fcinfo->flinfo->fn_extra = pg::make<RowText>(
            lookup_rowtype_tupdesc_copy(HeapTupleHeaderGetTypeId(row), HeapTupleHeaderGetTypMod(row)));
        MemoryContextSwitchTo(outer);
    }
    return static_cast<RowText *>(fcinfo->flinfo->fn_extra)->write(PG_GETARG_DATUM(0));
}

SQL_FUNCTION(scd2_text_rows) {
    InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
    auto *result = reinterpret_cast<ReturnSetInfo *>(fcinfo->resultinfo);
    RowText codec(result->setDesc);
    pg::Scratch scratch;
    ArrayIterator texts = array_create_iterator(PG_GETARG_ARRAYTYPE_P(0), 0, nullptr);
    for (NullableDatum text; array_iterate(texts, &text.value, &text.isnull);) {
        CHECK_FOR_INTERRUPTS();
        if (!text.isnull)
            scratch.use([&] {
                TupleTableSlot *row = codec.read(pg::string_of(text.value));
                tuplestore_putvalues(result->setResult, result->setDesc, row->tts_values, row->tts_isnull);
            });
    }
    return 0;
}

} // namespace scd2::citus
