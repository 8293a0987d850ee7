SELECT pg_catalog.set_config('search_path', '', false);
CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA public;
CREATE TABLE public.treadle_memories (
    id bigint NOT NULL,
    scope text NOT NULL,
    owner text NOT NULL,
    key text NOT NULL,
    text text NOT NULL,
    kind text NOT NULL,
    source text NOT NULL,
    date text NOT NULL,
    words tsvector NOT NULL,
    retired timestamp with time zone
);
ALTER TABLE public.treadle_memories ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.treadle_memories_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.treadle_memory_format (
    version integer NOT NULL
);
CREATE TABLE public.treadle_memory_vectors (
    memory bigint NOT NULL,
    model text NOT NULL,
    embedding public.vector NOT NULL
);
INSERT INTO public.treadle_memories OVERRIDING SYSTEM VALUE VALUES (1, 'project', 'sample', 'cache', 'Start Redis.', 'fact', 'the user', '2026-12-31T05:24:10+00:00', '''cach'' ''redi'' ''start''', '2026-12-31 05:24:12.226929+00');
INSERT INTO public.treadle_memories OVERRIDING SYSTEM VALUE VALUES (2, 'project', 'sample', 'cache', '先启动缓存服务。', 'fact', 'the user', '2026-12-31T05:24:12+00:00', '''cach'' ''先启'' ''动缓'' ''启动'' ''存服'' ''服务'' ''缓存''', NULL);
INSERT INTO public.treadle_memory_format VALUES (1);
SELECT pg_catalog.setval('public.treadle_memories_id_seq', 2, true);
ALTER TABLE ONLY public.treadle_memories
    ADD CONSTRAINT treadle_memories_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.treadle_memory_vectors
    ADD CONSTRAINT treadle_memory_vectors_pkey PRIMARY KEY (memory, model);
CREATE UNIQUE INDEX treadle_memories_by_key ON public.treadle_memories USING btree (scope, owner, key) WHERE (retired IS NULL);
CREATE INDEX treadle_memories_by_words ON public.treadle_memories USING gin (words);
ALTER TABLE ONLY public.treadle_memory_vectors
    ADD CONSTRAINT treadle_memory_vectors_memory_fkey FOREIGN KEY (memory) REFERENCES public.treadle_memories(id) ON DELETE CASCADE;
