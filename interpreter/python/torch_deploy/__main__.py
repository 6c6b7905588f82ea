"""python -m torch_deploy"""

if __name__ == "__main__":
    from _torch_deploy_asgi.command import main

    main()
