-- The audiences that a member is in.
CREATE FUNCTION audiences_of(reader bigint) RETURNS bigint[]
STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(
        SELECT audience.id FROM accounts_member member
        JOIN documents_audience audience USING (organisation_id)
        WHERE member.id = reader AND member.is_active AND (
            CASE member.external_id WHEN '' THEN all_members ELSE all_customers END
            OR audience.id IN (
                SELECT content_object_id FROM documents_memberdocumentgrant
                WHERE user_id = reader
                UNION ALL
                SELECT content_object_id FROM documents_groupdocumentgrant
                JOIN accounts_member_groups USING (group_id) WHERE member_id = reader
            )
        )
    );
END $$;
