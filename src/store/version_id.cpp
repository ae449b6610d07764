#include "store/version_id.h"

// OpenSSL 3 prefers its slower EVP interface.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/md5.h>
extern "C" {
#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "nodes/makefuncs.h"
}

namespace scd2::store {
namespace {

// dbt's text is a cast's. Casts that users define are passed over, since other roles would run them.
Expr *as_text(const pg::Column &part, int position) {
    Oid type = getBaseType(part.type);
    Expr *value = &makeVar(1, position + 1, part.type, -1, part.collation, 0)->xpr;
    return type < FirstGenbkiObjectId ? pg::cast(value, TEXTOID) : pg::cast_through_text(value, TEXTOID);
}

// The server's MD5 looks the algorithm up for each hash, even in a reused context. That slows a first load by
// a sixth.
Datum md5_text(const StringInfoData &input) {
    std::array<unsigned char, MD5_DIGEST_LENGTH> digest;
    MD5_CTX state;
    MD5_Init(&state);
    MD5_Update(&state, input.data, input.len);
    MD5_Final(digest.data(), &state);

    auto *result = static_cast<text *>(palloc(VARHDRSZ + 2 * digest.size()));
    SET_VARSIZE(result, VARHDRSZ + 2 * digest.size());
    hex_encode(reinterpret_cast<const char *>(digest.data()), digest.size(), VARDATA(result));
    return PointerGetDatum(result);
}

} // namespace

VersionId::VersionId(const pg::Columns &key_parts, Oid time_type, std::optional<Timestamp> reserved_until)
    : key_(pg::make_virtual_slot(pg::descriptor_of(key_parts))), scale_{time_type, nullptr},
      reserved_until_(reserved_until) {
    for (int i = 0; i < key_parts.size(); i++) {
        texts_.push(pg::Evaluator(as_text(key_parts[i], i)));
        fixed_text_.include(key_parts[i].type);
    }
    initStringInfo(&text_);
    initStringInfo(&time_text_);
}

// Returns false if the parts turn out to need escaping.
bool VersionId::write_parts(bool escaped) {
    resetStringInfo(&text_);
    if (escaped)
        appendStringInfoChar(&text_, '|');
    for (const pg::Evaluator &text_of : texts_) {
        NullableDatum value = text_of(key_);
        std::string_view part = value.isnull ? "" : pg::view_of(value.value);
        if (!escaped) {
            if (texts_.size() > 1 && (value.isnull || part.find('|') != std::string_view::npos))
                return false;
            if (!part.empty())
                appendBinaryStringInfo(&text_, part.data(), part.size());
        } else if (value.isnull)
            appendStringInfoString(&text_, "\\N");
        else
            for (char c : part) {
                if (c == '|' || c == '\\')
                    appendStringInfoChar(&text_, '\\');
                appendStringInfoChar(&text_, c);
            }
        appendStringInfoChar(&text_, '|');
    }
    return true;
}

Datum VersionId::operator()(pg::Values key, Timestamp valid_from) {
    pg::Values(key_).assign(key, texts_.size());
    fixed_text_([&] {
        if (!write_parts(false))
            write_parts(true);
    });
    // Most versions of a run start together.
    if (std::exchange(time_, valid_from) != valid_from) {
        resetStringInfo(&time_text_);
        scale_.append_text(&time_text_, valid_from);
        if (reserved_until_ && valid_from <= *reserved_until_)
            appendStringInfo(&time_text_, "|" INT64_FORMAT, *reserved_until_);
    }
    appendBinaryStringInfo(&text_, time_text_.data, time_text_.len);
    return md5_text(text_);
}

} // namespace scd2::store
