create extension if not exists vector;

create table treadle_memory_format (version integer not null);
insert into treadle_memory_format values (1);

create table treadle_memories (
    id bigint generated always as identity primary key,
    scope text not null,
    owner text not null,  -- the name of the project, or of the user
    key text not null,
    text text not null,
    kind text not null,
    source text not null,
    date text not null,
    words tsvector not null,
    retired timestamptz  -- when it was replaced or forgotten
);
create unique index treadle_memories_by_key on treadle_memories (scope, owner, key) where retired is null;
create index treadle_memories_by_words on treadle_memories using gin (words);

-- Teammates may embed with different models, so a vector has no fixed length.
create table treadle_memory_vectors (
    memory bigint references treadle_memories on delete cascade,
    model text,
    embedding vector not null,
    primary key (memory, model)
);
