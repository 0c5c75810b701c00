import { expect, test } from 'vitest';
import { parseJobs } from '../../lib/compare/exports/jobs.ts';

const read = (text) => parseJobs(text, 'jobs');
const seconds = (text) => read(text).jobs.map(({ at, lengthMs }) => [at / 1000, lengthMs / 1000]);

// In each export, one job ran for 10 minutes, and another came 5 minutes later and ran for 26 hours.
const EXPORTS = {
  'sacct --parsable2': [
    `JobID|JobName|State|Submit|Start|End|Elapsed|Timelimit
7_1|sim|COMPLETED|2026-05-04T09:00:00|2026-05-04T09:20:00|2026-05-04T09:30:00|00:10:00|02:00:00
7_1.batch|batch|COMPLETED|2026-05-04T09:20:00|2026-05-04T09:20:00|2026-05-04T09:30:00|00:10:00|
7_1.0|solver|COMPLETED|2026-05-04T09:21:00|2026-05-04T09:21:00|2026-05-04T09:30:00|00:09:00|
7_[2-9]|sim|PENDING|2026-05-04T09:00:00|Unknown|Unknown|00:00:00|02:00:00
8|sim|CANCELLED by 501|2026-05-04T09:05:00|2026-05-04T10:00:00|2026-05-05T12:00:00|1-02:00:00|3-00:00:00
9|sim|CANCELLED by 501|2026-05-04T08:00:00|2026-05-04T09:07:00|2026-05-04T09:07:00|00:00:00|02:00:00
10|sim|RUNNING|2026-05-04T09:08:00|2026-05-04T09:09:00|Unknown|00:44:00|02:00:00`,
    '2 rows for steps of other jobs, 2 rows for jobs that never started, 1 row for jobs that had not ended',
  ],
  'plain sacct, with no end': [
    `JobID                     Submit            Eligible ElapsedRaw      State 
------------ ------------------- ------------------- ---------- ---------- 
7            2026-05-04T07:00:00 2026-05-04T09:00:00        600  COMPLETED 
7.ext+       2026-05-04T09:20:00 2026-05-04T09:20:00        600  COMPLETED 
8            2026-05-04T07:00:00 2026-05-04T09:05:00      93600    TIMEOUT 
9            2026-05-04T07:00:00 2026-05-04T09:05:00         17    RUNNING `,
    '1 row for steps of other jobs, 1 row for jobs that had not ended',
  ],
  "PBS's accounting log": [
    `05/04/2026 09:00:00;Q;41.head;queue=work
05/04/2026 09:20:00;S;41.head;user=u ctime=1777885200 qtime=1777885200 etime=1777885200 start=1777886400
05/04/2026 09:30:00;E;41.head;user=u ctime=1777885200 qtime=1777885200 etime=1777885200 start=1777886400 Resource_List.walltime=48:00:00 end=1777887000 Exit_status=0 resources_used.walltime=00:10:00
05/05/2026 12:00:00;E;42.head;user=u ctime=1777880000 qtime=1777880000 etime=1777885500 start=1777888800 Resource_List.walltime=48:00:00 end=1777982400 Exit_status=1 resources_used.walltime=26:00:00`,
  ],
  'qstat -xf': [
    `Job Id: 41.head
    resources_used.walltime = 00:10:00
    job_state = F
    ctime = Mon May  4 09:00:00 2026
    Variable_List = A=1,
\tB=2

Job Id: 42.head
    resources_used.walltime = 26:00:00
    job_state = F
    ctime = Mon May  4 09:05:00 2026

Job Id: 43.head
    job_state = Q
    ctime = Mon May  4 09:06:00 2026`,
    '1 row for jobs that never started',
  ],
  'bjobs -o, over the new year': [
    `JOBID|STAT|SUBMIT_TIME|START_TIME|FINISH_TIME|RUN_TIME
51|DONE|Dec 31 23:58|Jan  1 00:10|Jan  1 00:20 L|600 second(s)
52|EXIT|Jan  1 00:03|Jan  1 01:00|Jan  2 03:00 L|93600 second(s)
53|RUN|Jan  1 00:04|Jan  1 01:00|Jan  3 01:00 E|120 second(s)
54|PEND|Jan  1 00:05|-|-|0 second(s)`,
    '1 row for jobs that had not ended, 1 row for jobs that never started',
  ],
  'qacct -j': [
    `==========
qname        all.q
qsub_time    Mon May  4 09:00:00 2026
start_time   Mon May  4 09:20:00 2026
end_time     Mon May  4 09:30:00 2026
ru_wallclock 600s
==========
qname        all.q
qsub_time    Mon May  4 09:01:00 2026
start_time   -/-
end_time     -/-
ru_wallclock 0s
==========
qname        all.q
qsub_time    Mon May  4 09:05:00 2026
start_time   Mon May  4 10:00:00 2026
end_time     Tue May  5 12:00:00 2026
ru_wallclock 93600s`,
    '1 row for jobs that never started',
  ],
  'condor_history -af:jh': [
    ` ID     QDate      JobStartDate CompletionDate RemoteWallClockTime
61.2    1777885600 undefined    0              0.0
61.1    1777885500 1777888800   1777982400     93600.0
61.0    1777885200 1777886400   1777887000     600.0`,
    '1 row for jobs that never started',
  ],
  "a render farm's tasks": [
    `Task ID,Status,Submit Date/Time,Render Time
0,Completed,2026/05/04 09:00:00,00:00:10:00
1,Completed,2026/05/04 09:05:00,01:02:00:00
2,Rendering,2026/05/04 09:05:00,00:00:01:00`,
    '1 row for jobs that had not ended',
  ],
  'AWS Batch': [
    `jobId,status,createdAt,startedAt,stoppedAt
w,FAILED,1777885100000,,1777885150000
x,SUCCEEDED,1777885200000,1777886400000,1777887000000
y,FAILED,1777885500000,1777888800000,1777982400000
z,RUNNING,1777885600000,1777888800000,`,
    '1 row for jobs that never started, 1 row for jobs that had not ended',
  ],
  'GitHub Actions': [
    `id,status,conclusion,created_at,started_at,completed_at
1,completed,success,2026-05-04T09:00:00Z,2026-05-04T09:00:09Z,2026-05-04T09:10:09Z
2,completed,skipped,2026-05-04T09:02:00Z,2026-05-04T09:02:01Z,2026-05-04T09:02:00Z
3,completed,failure,2026-05-04T09:05:00Z,2026-05-04T10:00:00Z,2026-05-05T12:00:00Z
4,in_progress,,2026-05-04T09:06:00Z,2026-05-04T09:06:05Z,0001-01-01T00:00:00Z`,
    '1 row for jobs that never started, 1 row for jobs that had not ended',
  ],
  'GitLab, whose duration has no unit': [
    `id,created_at,started_at,finished_at,duration,queued_duration
1,2026-05-04 09:00:00 UTC,2026-05-04 09:00:09 UTC,2026-05-04 09:10:09 UTC,600.0,9.0
2,2026-05-04 09:05:00 UTC,2026-05-04 10:00:00 UTC,2026-05-05 12:00:00 UTC,93600.0,3300.0`,
  ],
  'Nextflow, whose duration includes the wait': [
    `task_id\tstatus\tsubmit\tduration\trealtime
1\tCOMPLETED\t2026-05-04 09:00:00.250\t12m 5s\t10m
2\tFAILED\t2026-05-04 09:05:00.250\t1d 3h 1m\t1d 2h
3\tABORTED\t2026-05-04 09:06:00.000\t-\t-`,
    '1 row for jobs that had not ended',
  ],
  'a "queue time" that is a length': ['queue time,started,seconds\n12,2026-05-04 09:00,600\n7,2026-05-04 09:05,93600'],
};

test.each(Object.entries(EXPORTS))('only the whole runs are read from %s', (_, [text, leftOut]) => {
  expect(seconds(text)).toEqual([
    [0, 600],
    [300, 93_600],
  ]);
  expect(read(text).note.split(' Left out: ')[1]).toBe(leftOut && `${leftOut}.`);
});

test.each([
  '1-02:03:04',
  '1+02:03:04',
  '01:02:03:04',
  '1.02:03:04',
  '26:03:04',
  '1 day, 2:03:04',
  '1 days 02:03:04',
  '1d 2h 3m 4s',
  '26h3m4s',
  '26 hr 3 min 4 sec',
  '1 day, 2 hours, 3 minutes and 4 seconds',
  '93784 second(s)',
  'P1DT2H3M4S',
])('%s is a day, two hours, three minutes and four seconds', (length) => {
  expect(seconds(`submitted;duration\n2026-05-04 09:00;${length}`)).toEqual([[0, 93_784]]);
});

test('the note names the columns that were read', () => {
  expect(read('started,finished,duration\n2026-05-04 09:00,2026-05-04 09:10,600').note).toBe(
    'jobs: 1 job, from the columns "started", "finished".',
  );
});

test.each([
  ['JobName|Submit|Elapsed\nsim|2026-05-04T09:00:00|00:10:00\nbatch|2026-05-04T09:00:00|00:10:00', /row 3: .*sacct -X/],
  ['state,submitted,duration\nRUNNING,2026-05-04 09:00,5m', /No job ran to its end. Left out: 1 row/],
  ['submitted,duration\n2026-05-04 09:00,5m 3', /"5m 3" under "duration" is not a length/],
  ['submitted,duration\n2026-05-04 09:00,5m\n2026-05-04 09:00,1h 2 parsecs', /row 3/],
  ['Owner QDate RemoteWallClockTime\ntwo words 1777885200 60', /row 2: Spaces do not divide this row/],
])('%j is refused with its cause', (text, cause) => {
  expect(() => read(text)).toThrow(cause);
});
