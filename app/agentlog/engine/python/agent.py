"""The step that runs a python agent. The steps that its code takes are named under it."""

from typing import TYPE_CHECKING, Any

from agentlog.catalog.agents import PythonAgent
from agentlog.catalog.functions import loaded_function
from agentlog.engine.python import isolation, portals
from agentlog.engine.python.run import Run
from agentlog.engine.python.workflow import Workflow
from agentlog.engine.steps import Step
from agentlog.engine.tool_loop import ToolLoop
from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, Listener, Reply

if TYPE_CHECKING:
    from agentlog.engine.kinds import Question


def python_step(question: "Question", agent: PythonAgent) -> Step:
    run = question.run

    async def act(body: Json, listener: Listener) -> Reply:
        try:
            function = loaded_function(agent.function, "agent")
        except UserError as error:
            raise CallFailed(str(error)) if run.journal.acts else error from None
        isolation.watch()
        workflow = Workflow(run, agent, question.step, listener)

        async def main() -> Any:
            if portals.is_needed:
                await portals.open_portals()
            return await function(Run(workflow, str(question.message), ToolLoop(question.dispatcher, run, agent)))

        return await workflow.execute(main, question.seconds(agent.timeout))

    return Step(question.step, agent.kind, {"message": question.message}, act, agent=agent, nests=True)
